"""The interfaces of other libraries, on peerlane."""
