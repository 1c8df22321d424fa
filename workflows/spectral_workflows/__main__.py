import sys

from spectral_workflows.cli import main

if __name__ == "__main__":
    sys.exit(main())
