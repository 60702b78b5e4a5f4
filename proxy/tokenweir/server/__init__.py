"""The process: routes, admin pages, start, reload, drain and workers."""
