# Standard sets are decoded as torchvision does it, and so as in published figures.
defaults: [common@_here_, _self_]
split: test  # or train
upright: false
background: ignore
