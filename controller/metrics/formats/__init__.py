"""One module per wire format, listed in `registry`. Formats share code only through `common`."""
