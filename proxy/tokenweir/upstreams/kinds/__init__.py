"""The URLs and key headers of each kind of upstream."""
