# Eight hosts of eight chips. With the default `lease` driver nothing runs on them,
# so this file works on a laptop as it stands.
locations:
  lab-a:
    pools:
      h100:
        chipsPerHost: 8
        racks:
          r1: {hosts: "gpu[01-04]", block: ib1, attributes: {fabric: ib}}
          r2: {hosts: "gpu[05-08]", block: ib1, attributes: {fabric: ib}}
