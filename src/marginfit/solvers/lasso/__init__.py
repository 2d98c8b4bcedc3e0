"""The lasso and elastic net, along a path of penalties.

With weights s that sum to one and r = y - Xw - b, every module here minimises

    ½ Σ s r² + Σⱼ hⱼ(wⱼ),    hⱼ(v) = α (l1ⱼ |v| + ½ l2ⱼ v²) for lowerⱼ ≤ v ≤ upperⱼ.
"""
