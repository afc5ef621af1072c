//! The loader and the settings, as a user meets them.

mod loading;
mod settings;
