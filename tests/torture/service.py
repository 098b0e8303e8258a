"""The box command, with leases that lapse sooner: each one that a kill leaves would cost the run a minute."""

from box_cli.main import main
from box_storage.archive import leases

if __name__ == "__main__":
    leases.LIFETIME = 12
    main()
