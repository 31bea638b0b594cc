collect_ignore_glob = ["make_*.py"]  # each imports the internals of its own release
