global: {scrape_interval: 15s}
rule_files: [rules.yaml]
scrape_configs:
  - job_name: tokenweir
    authorization: {credentials_file: /run/secrets/admin_token}
    static_configs: [{targets: ["proxy:8080"]}]
