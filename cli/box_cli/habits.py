"""What people who know Docker type."""

# These mean the same here.
ALIASES = {"ls": "list", "ps": "list", "rm": "delete", "start": "wake", "inspect": "info"}

_SLEEP = "`box sleep NAME` suspends a box with its processes, and any use wakes it."
ADVICE = {
    "run": "Make a box with `box create NAME --expires 1h`, then use `box exec NAME -- COMMAND`.",
    "logs": "Use `box service logs NAME SERVICE`, `box attach NAME ID` for a session, or `box events NAME`.",
    "images": "Use `box image list`.",
    "rmi": "Use `box image remove NAME`.",
    "pull": "Use `box image import NAME docker://HOST/IMAGE:TAG`.",
    "build": "Use `box image build NAME`, or `box image import` for what Docker has built.",
    "commit": "Use `box checkpoint NAME`, or `box image build IMAGE --from NAME` to make an image.",
    "save": "Use `box export NAME FILE`.",
    "load": "Use `box import FILE` for a box, or `box image import NAME FILE` for an image.",
    "pause": _SLEEP,
    "unpause": _SLEEP,
    "port": "Use `box url NAME --of PORT`, or `box forward NAME PORT`.",
    "top": "Use `box exec NAME -- ps aux`.",
    "update": "Use `box set NAME`.",
    "mv": "Use `box rename NAME NEW`.",
}
