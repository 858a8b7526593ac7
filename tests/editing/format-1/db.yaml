apiVersion: v1
kind: Secret
metadata:
    name: db
    namespace: app
stringData:
    user: ENC[AES256_GCM,data:kNxnkSM=,iv:vIp4XLIFpa1Ue8OOljgTHEgpcDrPrrZjskts4ncL+9Y=,tag:0C5PNgkZlUEI1c9JmLlbOg==,type:str]
    password: ENC[AES256_GCM,data:aITa,iv:/432YGLPBW7y2dkPesZFguW7HWmr1pmGmVNdTMJ/ofU=,tag:0s6cc+2a6TqI96xhP0+IgQ==,type:str]
sops:
    age:
        - recipient: age1p0r9j09t9q3v0g88ynxung8nur5z27hcfgvnf8skw4xtxyf4qf7q3wst30
          enc: |
              -----BEGIN AGE ENCRYPTED FILE-----
              YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBOYUZWRU9aRnZ2L0l0L00z
              WjhESzZGSTR2dW1XcHN5R20zd24wK2NPK1g0CnhMQW85N0ovQ1EwOHRXQWRxQkcv
              aUhaNXUzano2VjkzcDVjS1cxQkdraFkKLT4gcTlGLWdyZWFzZQpiT2VJbjh1bkpq
              bDZaOEtmdjJRbGcweVJWdC9Sb1UybElZVVUvTC8wWWJ4R3gzeVl6VVl4QlpqdTll
              R0VvMm9HClZneE5oSWh2cGFWVnVMcDdMV3Q0aG5VYktyMFIremdYbGJoT0hEdy93
              angxc1lnCi0tLSBUSml0T0VZR0Z0RENCejMzakEvcHc2QzVoWTFVejUySXQ3NkQ4
              TzJwdExBCnLrZk5PLwZPKkdKf8aouKVp4NRq3/+kuaThhIm2F4V6rW+8ZW5aQ570
              IffSu59EPnwfbHZNMtsy4zY8hr49+EI=
              -----END AGE ENCRYPTED FILE-----
    lastmodified: "2026-12-25T13:44:16Z"
    mac: ENC[AES256_GCM,data:JMu355EpVoXeWdnPOoT3aT472QqUAQ6M7EA5L/hBZntJJ1gmX2jUXZsZK/7330Ww5CkR/4Xe/nFDTMDFkv9+h8iDvRNfjm6WmwYqvwunRolBl/vUUU8ZKgGtjKyQuVBMlivXIjOVC6/VIMfMrpNmvOpleddoL28eCxS3k0J5pao=,iv:9KHEyYiI+8leWUIpnII+BpeKr1viV+Uac2JfwgOtO5Y=,tag:zm2a6pXaj6fjywbvFAYr2w==,type:str]
    encrypted_regex: ^(data|stringData)$
    version: "3.9.0"
