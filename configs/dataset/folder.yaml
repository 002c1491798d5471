# A folder for each class, named by WordNet id, class name or number.
defaults: [shared/common@_here_, _self_]
name: folder
split: null  # a folder inside path, such as val
spec: {reader: robench.data.folder:open_folder}
