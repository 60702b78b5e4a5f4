# Only `upstreams` is needed. Every setting is in docs/settings.md.
# `tokenweir check` tests this file and shows what it will do.

mode: enforce # shadow: change nothing, and report what would be saved

upstreams:
  openai:
    base_url: https://api.openai.com/v1
    cheap_model: gpt-6-luna # writes the summaries
  # deepseek:
  #   base_url: https://api.deepseek.com
  #   models: ["deepseek-*"]
  #   cheap_model: deepseek-flash

# For models that the bundled price table lacks. USD per million tokens.
# prices:
#   my-model: {input: 2, cached_input: 0.1, cache_write: 2.5, output: 10}

# For every app. Each policy takes mode: enforce, shadow or off.
policies:
  clean: {mode: enforce}
  history: {mode: enforce}
  prompt_cache: {mode: enforce}

apps:
  # Its base URL is http://127.0.0.1:8080/apps/support/v1
  support:
    team: customer-care
    policies:
      clean:
        user_text: {collapse_whitespace: true, strip_invisible: true, max_chars: 2000}
