# Two hosts whose cores and memory are counted, with a short queue that goes first.
locations:
  lab-a:
    pools:
      a100:
        chipsPerHost: 8
        coresPerHost: 128
        memoryPerHost: 1000G
        partsPerChip: 4
        racks:
          r1: {hosts: "a100-[01-02]"}
    queues:
      gpu: {default: true, maxRunSeconds: 172800}
      debug: {hosts: a100-01, priority: 50, maxRunSeconds: 1800}
