name: example

keys:
  age_files: [public-example-key.txt]  # A real key never lives in the repo.

layers:  # Later ones win.
  - path: base
  - path: "{cluster}"

clusters:  # `make sandbox` starts these two, and writes their kubeconfig.
  - {name: cluster1, kubeconfig: kubeconfig, context: cluster1}
  - {name: cluster2, kubeconfig: kubeconfig, context: cluster2}

prune:
  keys: owned  # Keys that git drops are removed. `unknown` also removes those it never had.
  in_use: hold  # A key stays for as long as a workload requires it.
