//! The credentials that start with a prefix of their issuer's.

use std::ops::RangeInclusive;

use super::super::Kind;
use super::super::kind::kind;

/// What may follow a prefix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alphabet {
    Hex,
    /// Capitals and digits.
    Capitals,
    Alphanumeric,
    /// With `-` and `_`.
    UrlSafe,
    /// Both kinds of base64, in parts with dots between them.
    Dotted,
}

impl Alphabet {
    pub fn has(self, byte: u8) -> bool {
        match self {
            Self::Hex => byte.is_ascii_hexdigit(),
            Self::Capitals => byte.is_ascii_uppercase() || byte.is_ascii_digit(),
            Self::Alphanumeric => byte.is_ascii_alphanumeric(),
            Self::UrlSafe => byte.is_ascii_alphanumeric() || b"-_".contains(&byte),
            Self::Dotted => byte.is_ascii_alphanumeric() || b"-_+/=.~".contains(&byte),
        }
    }
}

pub struct Format {
    pub kind: Kind,
    pub forms: &'static [Form],
}

pub struct Form {
    /// With spaces between them.
    pub prefixes: &'static str,
    pub alphabet: Alphabet,
    /// Of what follows the prefix. Issuers change it, so a telling prefix has a wide range.
    pub length: RangeInclusive<usize>,
}

const LONG: usize = 4096;

macro_rules! formats {
    ($($name:literal, $what:literal: $($prefixes:literal $alphabet:ident $length:expr),+;)*) => {
        pub static FORMATS: &[Format] = &[$(Format {
            kind: kind!(Secret, "secrets", $name, $what),
            forms: &[$(Form {
                prefixes: $prefixes,
                alphabet: Alphabet::$alphabet,
                length: $length,
            }),+],
        }),*];
    };
}

formats! {
    // Clouds and hosting
    "aws_key", "an AWS access key": "AKIA ASIA ABIA ACCA" Capitals 16..=20;
    "aws_session_token", "an AWS session token": "IQoJb3JpZ2lu FwoGZXIvYXdz" Dotted 100..=LONG;
    "aws_bedrock_key", "an Amazon Bedrock key": "ABSKQmVkcm9ja0FQSUtleS" Dotted 40..=LONG;
    "google_api_key", "a Google API key": "AIza" UrlSafe 33..=37;
    "google_oauth_secret", "a Google OAuth client secret": "GOCSPX-" UrlSafe 24..=64;
    "google_oauth_token", "a Google OAuth token": "ya29." Dotted 30..=LONG, "1//0" UrlSafe 40..=255;
    "alibaba_key", "an Alibaba Cloud access key": "LTAI" Alphanumeric 16..=22;
    "tencent_key", "a Tencent Cloud secret id": "AKID" Alphanumeric 32..=32;
    "digitalocean_token", "a DigitalOcean token": "dop_v1_ doo_v1_ dor_v1_" Hex 60..=68;
    "heroku_key", "a Heroku key": "HRKU-" UrlSafe 32..=128;
    "flyio_token", "a Fly.io token": "fo1_" UrlSafe 40..=64, "fm1r_ fm1a_ fm2_" Dotted 80..=LONG;
    "netlify_token", "a Netlify token": "nfp_" Alphanumeric 32..=64;
    "render_key", "a Render key": "rnd_" Alphanumeric 26..=32;
    "tailscale_key", "a Tailscale key": "tskey-" UrlSafe 24..=128;
    "databricks_token", "a Databricks token": "dapi" Hex 32..=32;
    "supabase_key", "a Supabase key": "sbp_" Hex 40..=40, "sb_secret_" UrlSafe 22..=64;
    "planetscale_token", "a PlanetScale credential":
        "pscale_tkn_ pscale_pw_ pscale_oauth_" Dotted 30..=80;
    "pulumi_token", "a Pulumi token": "pul-" Hex 40..=40;
    "terraform_token", "a Terraform Cloud token": ".atlasv1." UrlSafe 50..=128;

    // Stores of secrets
    "vault_token", "a HashiCorp Vault token": "hvs. hvb. hvr." UrlSafe 24..=LONG;
    "doppler_token", "a Doppler token": "dp.pt. dp.st. dp.sa. dp.ct." Dotted 40..=128;
    "onepassword_token", "a 1Password service token": "ops_eyJ" Dotted 100..=LONG;
    "age_key", "an age private key": "AGE-SECRET-KEY-1" Capitals 50..=64;

    // Forges, builds and trackers
    "github_token", "a GitHub token":
        "ghp_ gho_ ghu_ ghs_ ghr_" Alphanumeric 30..=255, "github_pat_" UrlSafe 30..=255;
    "gitlab_token", "a GitLab token":
        "glpat- gldt- glrt- glptt- glcbt- glft- gloas- glsoat- glagent-" Dotted 20..=255,
        "GR1348941" UrlSafe 20..=64;
    "bitbucket_token", "a Bitbucket app password": "ATBB" Alphanumeric 28..=36;
    "atlassian_token", "an Atlassian token": "ATATT3 ATCTT3" Dotted 60..=LONG;
    "circleci_token", "a CircleCI token": "CCIPAT_ CCIPRJ_" UrlSafe 40..=128;
    "buildkite_token", "a Buildkite token": "bkua_" Alphanumeric 40..=64;
    "sonar_token", "a SonarQube token": "squ_ sqp_ sqa_" Hex 40..=40;
    "sourcegraph_token", "a Sourcegraph token": "sgp_" UrlSafe 40..=64;
    "linear_key", "a Linear key": "lin_api_ lin_oauth_" Alphanumeric 32..=80;
    "notion_token", "a Notion token": "ntn_" Alphanumeric 40..=56;
    "figma_token", "a Figma token": "figd_" UrlSafe 36..=64;
    "postman_key", "a Postman key": "PMAK-" UrlSafe 50..=64;

    // Registries
    "npm_token", "an npm token": "npm_" Alphanumeric 32..=48;
    "pypi_token", "a PyPI token": "pypi-AgE" UrlSafe 40..=LONG;
    "crates_token", "a crates.io token": "cio" Alphanumeric 32..=32;
    "rubygems_key", "a RubyGems key": "rubygems_" Hex 48..=48;
    "nuget_key", "a NuGet key": "oy2" Alphanumeric 43..=43;
    "docker_token", "a Docker Hub token": "dckr_pat_ dckr_oat_" UrlSafe 24..=64;
    "artifactory_token", "an Artifactory token":
        "AKCp" Alphanumeric 65..=72, "cmVmdGtu" Alphanumeric 52..=60;
    "clojars_token", "a Clojars token": "CLOJARS_" Hex 60..=60;

    // Models
    "anthropic_key", "an Anthropic key": "sk-ant-" UrlSafe 30..=255;
    "openrouter_key", "an OpenRouter key": "sk-or-v1-" Hex 60..=68;
    "openai_key", "a key for OpenAI or a service like it":
        "sk-proj- sk-svcacct- sk-admin- sk-None-" UrlSafe 30..=255, "sk-" Alphanumeric 32..=64;
    "huggingface_token", "a Hugging Face token": "hf_ api_org_" Alphanumeric 30..=40;
    "groq_key", "a Groq key": "gsk_" Alphanumeric 44..=60;
    "xai_key", "an xAI key": "xai-" Alphanumeric 60..=100;
    "perplexity_key", "a Perplexity key": "pplx-" Alphanumeric 40..=64;
    "replicate_token", "a Replicate token": "r8_" Alphanumeric 35..=40;
    "nvidia_key", "an NVIDIA key": "nvapi-" UrlSafe 56..=80;
    "langsmith_key", "a LangSmith key": "lsv2_pt_ lsv2_sk_" UrlSafe 32..=64;
    "pinecone_key", "a Pinecone key": "pcsk_" UrlSafe 50..=100;
    "tavily_key", "a Tavily key": "tvly-" UrlSafe 30..=80;

    // Chat and mail
    "slack_token", "a Slack token":
        "xoxb- xoxp- xoxa- xoxr- xoxs- xoxc- xoxe- xapp-" UrlSafe 24..=255;
    "slack_webhook", "a Slack webhook":
        "hooks.slack.com/services/ hooks.slack.com/workflows/" Dotted 32..=128;
    "discord_webhook", "a Discord webhook":
        "discord.com/api/webhooks/ discordapp.com/api/webhooks/" Dotted 60..=128;
    "telegram_token", "a Telegram bot token": ":AA" UrlSafe 32..=34;
    "twilio_key", "a Twilio key": "SK" Hex 32..=32;
    "sendgrid_key", "a SendGrid key": "SG." Dotted 60..=72;
    "mailgun_key", "a Mailgun key": "key-" Hex 32..=32;
    "brevo_key", "a Brevo key": "xkeysib- xsmtpsib-" UrlSafe 64..=96;

    // Payments, shops and monitoring
    "stripe_key", "a Stripe key":
        "sk_live_ rk_live_ sk_test_ rk_test_" Alphanumeric 20..=255, "whsec_" Alphanumeric 30..=80;
    "square_token", "a Square token": "sq0atp- sq0csp-" UrlSafe 22..=64;
    "shopify_token", "a Shopify token": "shpat_ shpca_ shppa_ shpss_" Hex 32..=32;
    "sentry_token", "a Sentry token": "sntrys_" Dotted 60..=LONG, "sntryu_" Hex 64..=64;
    "grafana_token", "a Grafana token": "glsa_" UrlSafe 36..=48, "glc_eyJ" Dotted 30..=LONG;
    "newrelic_key", "a New Relic key": "NRAK-" Capitals 27..=27;
}
