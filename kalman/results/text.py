"""Reports for people to read."""


class Text(str):
    """Text that shows as itself at a prompt."""

    __repr__ = str.__str__
