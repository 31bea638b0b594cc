"""The server of `cpal label`. The page itself is in `cpal/labelling/page`.

`serving` starts it, `guard` admits requests, `routes` answers them with the `view`, and the `planner` trains and
updates the `export_file` in the background.
"""
