"""Random ordinary models, each in two writings, with what the tails say of their moments."""
