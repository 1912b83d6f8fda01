import sys

from jax_miops.driver.main import main

sys.exit(main())
