"""What a fit holds, and the checks on what users give for it."""
