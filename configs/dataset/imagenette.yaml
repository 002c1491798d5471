# Imagenette: ten classes of ImageNet. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: imagenette
split: val  # or train

spec:
  reader: robench.data.standard:open_imagenette
  torchvision: Imagenette
  places: [imagenette2, imagenette2-320, imagenette2-160, ""]
  splits: {val: [val], train: [train]}
