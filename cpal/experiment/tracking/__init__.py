"""Show a job while it runs: in the terminal, in W&B and in Lightning's loggers."""
