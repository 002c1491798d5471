defaults: [shared/common@_here_, _self_]
name: cgba
steps: 10000  # queries

spec:
  title: CGBA
  prose: the label-only curvature-aware geometric black-box attack (CGBA)
  plan: robench.attacks.cgba:plan
  revision: 1
  callable: CGBA
  norms: [l2]
  counts: queries
  settings:
    steps: {type: int, ge: 1, le: 1000000, says: "{} queries", says_one: one query}
  cites:
    - key: reza2023cgba
      authors: Md Farhamdur Reza, Ali Rahmati, Tianfu Wu, Huaiyu Dai
      title: "CGBA: Curvature-aware Geometric Black-box Attack"
      venue: IEEE International Conference on Computer Vision
      year: 2023
