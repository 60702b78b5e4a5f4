"""The demo: a simulated vendor and made-up traffic."""
