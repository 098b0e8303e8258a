import sys

from tests.benchmark.running import main

sys.exit(main())
