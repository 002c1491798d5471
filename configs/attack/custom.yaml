defaults: [shared/common@_here_, _self_]
name: custom
factory: null  # module:name or file.py:name
args: {}
early_stop: false

spec:
  title: "{name}"
  prose: our own attack {name}
  plan: robench.attacks.custom:plan
  revision: 1
  norms: null
  settings:
    factory: {type: any}
    args: {type: dict}
