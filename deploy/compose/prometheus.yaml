scrape_configs:
  - job_name: weir
    scrape_interval: 15s
    static_configs:
      - targets: [weir:9190]
