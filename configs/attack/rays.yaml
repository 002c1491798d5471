defaults: [shared/common@_here_, _self_]
name: rays
steps: 10000  # queries

spec:
  title: RayS
  prose: the label-only ray searching attack (RayS)
  plan: robench.attacks.rays:plan
  revision: 1
  callable: RayS
  norms: [linf]
  counts: queries
  settings:
    steps: {type: int, ge: 1, le: 1000000, says: "{} queries", says_one: one query}
  cites:
    - key: chen2020rays
      authors: Jinghui Chen, Quanquan Gu
      title: "RayS: A Ray Searching Method for Hard-label Adversarial Attack"
      venue: ACM SIGKDD International Conference on Knowledge Discovery and Data Mining
      year: 2020
