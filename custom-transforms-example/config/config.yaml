main_log_level: info
