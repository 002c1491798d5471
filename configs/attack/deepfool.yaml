defaults: [shared/common@_here_, _self_]
name: deepfool
steps: 50  # at most
overshoot: 0.02
targets: 9  # classes whose boundary is checked for being nearer

spec:
  title: DeepFool
  prose: DeepFool, with its class chosen at the clean image and a last step back to the boundary
  plan: robench.attacks.deepfool:plan
  revision: 2
  callable: DeepFool
  norms: [l2, linf]
  finds_distances: true
  settings:
    targets: {type: int, ge: 0, le: 10000, says: "a check of the {} likeliest wrong classes for the nearest boundary"}
    steps: {type: int, ge: 1, le: 1000000, says: "at most {} steps", says_one: one step}
    overshoot: {type: float, ge: 0, le: 100, says: "an overshoot of {}"}
  cites:
    - key: moosavi2016deepfool
      authors: Seyed-Mohsen Moosavi-Dezfooli, Alhussein Fawzi, Pascal Frossard
      title: "DeepFool: A Simple and Accurate Method to Fool Deep Neural Networks"
      venue: IEEE Conference on Computer Vision and Pattern Recognition
      year: 2016
