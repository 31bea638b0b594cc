# Each fit runs on all GPUs of this machine.
defaults: [none, _self_]

strategy: ddp
devices: auto
