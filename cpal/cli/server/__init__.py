"""The server of `cpal label`: `serving` starts it, `guard` admits requests, `routes` answers them, and the `planner`
trains and exports in the background. The page itself is in `cpal/labelling/page`.
"""
