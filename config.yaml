# Only `upstreams` is needed. Every setting is in docs/settings.md.
# `tokenweir check` tests this file and shows what it will do. A running proxy reloads it.

mode: enforce # shadow: change nothing, and report what would be saved

upstreams:
  openai:
    base_url: https://api.openai.com/v1
    cheap_model: gpt-6-luna # answers chit-chat and writes the summaries
  # deepseek:
  #   base_url: https://api.deepseek.com
  #   models: ["deepseek-*"]
  #   cheap_model: deepseek-flash

# For several workers or replicas:
# redis_url: redis://127.0.0.1:6379
# ledger_url: postgresql://tokenweir:${POSTGRES_PASSWORD}@127.0.0.1/tokenweir

# For models that the bundled price table lacks. USD per million tokens.
# prices:
#   my-model: {input: 2, cached_input: 0.1, cache_write: 2.5, output: 10}

# Where a day starts, and the currency of reports.
# timezone: Asia/Shanghai
# currency: {code: CNY, per_usd: 7.1}

# Alerts always reach the log and the dashboard. For more, see docs/alerts.md.
# alerts:
#   notify: ["${SLACK_URL}"]

# Policy settings for every app. Each policy takes mode: enforce, shadow or off.
# policies:
#   routing: off

# This one line applies the support app to plain /v1 as well:
# default_app: support

apps:
  # Its base URL is http://127.0.0.1:8080/apps/support/v1
  support:
    team: customer-care
    preset: support # canned greetings, routed chit-chat, and the guards
    # keys: ["${SUPPORT_KEY}"] # or the hash that `tokenweir keys new` prints
    # budget: {daily_usd: 50, monthly_usd: 1000}
    # limits: {requests_per_minute: 600}
    # policies:
    #   intents:
    #     answers:
    #       opening_hours:
    #         examples: [what are your opening hours, when are you open, 你们几点营业]
    #         reply: {en: We are open from 9 to 18., zh: 我们的营业时间是9点到18点。}
