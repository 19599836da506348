"""From what people and programs write to canonical values, or to a refusal that names the field."""
