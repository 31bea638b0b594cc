# cpal's own messages as plain lines, and only warnings from its libraries.
version: 1
handlers:
  console: {class: logging.StreamHandler, stream: "ext://sys.stdout"}
root: {level: WARNING, handlers: [console]}
loggers:
  cpal: {level: INFO}
  hydra.utils: {level: CRITICAL}  # it logs a failed import that it also raises
disable_existing_loggers: false
