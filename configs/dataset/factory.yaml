# Your own Dataset or DataLoader.
defaults: [shared/common@_here_, _self_]
name: factory
path: null  # passed to the factory if set, like split
factory: null  # file.py:name or module:name
args: null  # its keyword arguments, such as {size: 32}
upright: false  # the Dataset does its own decoding
