"""The I/O side of tokenweir: server, dialects, upstreams, stores, accounts and command line."""
