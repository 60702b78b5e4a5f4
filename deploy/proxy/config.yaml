# The config of compose.yaml. Edits apply while it runs.
data_dir: /data
admin_token: ${ADMIN_TOKEN}
redis_url: redis://:${REDIS_PASSWORD}@redis:6379
ledger_url: postgresql://tokenweir:${POSTGRES_PASSWORD}@postgres/tokenweir

upstreams:
  openai:
    base_url: https://api.openai.com/v1
    cheap_model: gpt-6-luna
