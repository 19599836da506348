locations:
  lab-a:
    recordRetentionSeconds: 900
    pools:
      h100:
        chipsPerHost: 8
        driver: {kind: simulated, startSeconds: 2, stopSeconds: 1}
        noticeSeconds: 10
        racks:
          r1: {hosts: "gpu[01-04]", block: ib1}
          r2: {hosts: "gpu[05-08]", block: ib1}
          r3: {hosts: "gpu[09-12]", block: ib1}
          r4: {hosts: "gpu[13-16]", block: ib1}
          r5: {hosts: "gpu[17-20]", block: ib2}
          r6: {hosts: "gpu[21-24]", block: ib2}
          r7: {hosts: "gpu[25-28]", block: ib2}
          r8: {hosts: "gpu[29-32]", block: ib2}
      a100:
        chipsPerHost: 4
        driver: {kind: simulated, startSeconds: 2, stopSeconds: 1}
        racks:
          r9: {hosts: "amp[1-3]"}
          r10: {hosts: "amp[4-6]"}
    projects:
      language: {weight: 2, quota: {h100: 192}}
      vision: {weight: 2, quota: {h100: 128}}
      speech: {quota: {h100: 32, a100: 16}}
      robotics: {quota: {h100: 16}}
      "*": {weight: 1}
    reservations:
      launch: {project: robotics, hosts: "gpu[29-32]"}
