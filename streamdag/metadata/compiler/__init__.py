"""The compiler from dataflows to pipelines."""
