path: null
split: null
title: null  # its name in tables and figures; null is the usual one
limit: null  # how many images; null: all
shuffle: true  # a limit takes a seeded sample; false: the first ones
subset: null  # a file of image ids
classes: null  # what the labels mean: imagenet, a list or a file
first_label: 0  # 1 if the labels count from 1
logits: all  # subset: score over the classes in the data only
skip_corrupt: false
upright: true  # turn photos as their EXIF data says
background: null  # behind transparent pixels: a colour such as white, or ignore
white_level: null  # white in arrays and 16-bit files, such as 4095 for 12 bits; null: by type
