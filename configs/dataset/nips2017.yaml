# The NIPS 2017 adversarial development set, with its own targets.
defaults: [shared/published@_here_, _self_]
name: nips2017
path: null  # the folder with images.csv and images/
split: dev
first_label: 1  # what the labels count from
spec: {reader: robench.data.listed:open_nips2017, splits: [dev]}
