# Each fit runs on all GPUs of this machine.
defaults: [default, _self_]

strategy: ddp
devices: auto
