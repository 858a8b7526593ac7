# Files are keys of the Secret secret-reconciler-keys. Every field is in docs/reference/configuration.md.
name: prod
source:
  url: ssh://git@git.example.com/team/secrets.git
  ref: refs/heads/main
  auth: {ssh_key_file: ssh.key, known_hosts_file: known_hosts}
keys: {age_files: [age.key]}
server: {listen: "0.0.0.0:8080", token_file: status.token}
webhook: {listen: "0.0.0.0:9292", secret_file: hook.secret}
prune: {in_use: hold}
clusters:
  - name: home
    in_cluster: true
    namespaces: [app]  # Each needs a folder like app/.
