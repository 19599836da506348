locations:
  lab-a:
    pools:
      h100:
        chipsPerHost: 8
        driver: {kind: simulated, startSeconds: 0.8, stopSeconds: 0.4}
        noticeSeconds: 1
        racks:
          r1: {hosts: "gpu[01-02]", block: ib1}
          r2: {hosts: "gpu[03-04]", block: ib1}
      cpu:
        chip: cpu
        chipsPerHost: 2
        driver: {kind: agent}
        racks:
          r3: {hosts: "node[1-2]"}
