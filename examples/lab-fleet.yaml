# A lab's hosts, with their cores and memory, and the queues that share them out.
locations:
  lab-a:
    pools:
      a100:
        chipsPerHost: 8
        coresPerHost: 128
        memoryPerHost: 1000G
        partsPerChip: 4 # a chip may be shared, in quarters
        racks:
          r1: {hosts: "a100-[01-04]"}
          r2: {hosts: "a100-[05-06]", memory: 2000G}
      rtx:
        chipsPerHost: 4
        coresPerHost: 32
        memoryPerHost: 256G
        racks:
          r3: {hosts: "rtx[01-02]"}
    queues:
      gpu:
        hosts: "a100-[01-04],rtx[01-02]"
        default: true
        priority: 10
        maxRunSeconds: 172800
        defaultRunSeconds: 14400
      debug:
        hosts: "a100-01,rtx01"
        priority: 50
        maxRunSeconds: 1800
        maxHosts: 1
        perOwner: {running: 2}
      smith: # the hosts that one group has bought
        hosts: "a100-[05-06]"
        priority: 100
        projects: [smith]
      preempt: # any host, until its own queue's work needs it
        tier: spot
        noticeSeconds: 120
    qos:
      urgent:
        priority: 10
        maxRunSeconds: 7200
        perOwner: {chips: {a100: 8}}
