"""python -m marginalize"""

import sys

from marginalize.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
