# Arrays of images, uint8 or floats in [0,1], with their labels.
defaults: [shared/common@_here_, _self_]
name: arrays
path: null  # .npz, .pt, .npy, or a folder of .npy files
split: null  # picks among keys such as x_train and x_test
labels: null  # their file, if they are not in path
images_key: null  # null: found by the usual names
labels_key: null
targets_key: null
layout: auto  # or nchw, nhwc
spec: {reader: robench.data.array_files:open_arrays}
