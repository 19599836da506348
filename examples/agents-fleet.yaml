# Four hosts with an agent each. Each also gives 16 of its cores to jobs that need no GPU.
locations:
  lab-a:
    pools:
      h100:
        chipsPerHost: 8
        driver: {kind: agent}
        racks:
          r1: {hosts: "gpu[01-04]", block: ib1}
      cpu:
        chip: cpu
        chipsPerHost: 16
        driver: {kind: agent}
        racks:
          r1: {hosts: "gpu[01-04]"}
