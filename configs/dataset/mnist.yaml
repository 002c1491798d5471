# MNIST, from its idx files, gzipped or not. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: mnist

spec:
  reader: robench.data.standard:open_idx
  torchvision: MNIST
  places: [MNIST/raw, raw, ""]
  splits:
    test: [t10k-images-idx3-ubyte, t10k-labels-idx1-ubyte]
    train: [train-images-idx3-ubyte, train-labels-idx1-ubyte]
  classes:
    - 0, zero, 0 - zero
    - 1, one, 1 - one
    - 2, two, 2 - two
    - 3, three, 3 - three
    - 4, four, 4 - four
    - 5, five, 5 - five
    - 6, six, 6 - six
    - 7, seven, 7 - seven
    - 8, eight, 8 - eight
    - 9, nine, 9 - nine
