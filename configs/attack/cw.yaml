defaults: [shared/common@_here_, _self_]
name: cw
steps: 1000  # at most, in each round
searches: 9  # rounds of the search for c, at most; 1 keeps c fixed
c: null  # its first value; null is each image's linear estimate
kappa: 0.0  # by how much the wrong logit must lead
lr: 0.01
targets: 9  # classes whose boundary is checked for being nearer

spec:
  title: C&W
  prose: Carlini and Wagner's attack (C&W), with warm starts and early stopping for each image
  plan: robench.attacks.cw:plan
  revision: 1
  callable: CW
  norms: [l2]
  finds_distances: true
  settings:
    targets: {type: int, ge: 0, le: 10000, says: "a check of the {} likeliest wrong classes for the nearest boundary"}
    steps: {type: int, ge: 1, le: 1000000, says: "at most {} steps a round", says_one: one step a round}
    searches: {type: int, ge: 1, le: 100, says: "at most {} rounds of search for the constant", says_one: a fixed constant}
    c: {type: float, gt: 0, le: 1.0e+10, nullable: true, says: "a first constant of {}"}
    kappa: {type: float, ge: 0, le: 1.0e+10, says: "a confidence of {}"}
    lr: {type: float, gt: 0, le: 100, says: "a learning rate of {}"}
  cites:
    - key: carlini2017towards
      authors: Nicholas Carlini, David Wagner
      title: Towards Evaluating the Robustness of Neural Networks
      venue: IEEE Symposium on Security and Privacy
      year: 2017
