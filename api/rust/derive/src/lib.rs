//! `#[derive(weft::Data)]`. Use it through the crate `weft-mpi`, which documents the trait.

#![warn(missing_docs)]

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{DataEnum, DeriveInput, Error, Fields, Result, parse_macro_input, parse_quote};

/// Lets a struct of `Data` fields, or an enum without fields, be an element of a message.
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq, weft::Data)]
/// struct Cell {
///     alive: bool,
///     age: u64,
/// }
///
/// let cell = Cell { alive: true, age: 3 };
/// assert_eq!(weft::threads(2, |world| world.broadcast_value(cell, 0))?, [cell; 2]);
/// # Ok::<(), weft::Error>(())
/// ```
#[proc_macro_derive(Data)]
pub fn derive_data(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let derived = match &input.data {
        syn::Data::Struct(data) => Ok(of_struct(&input, &data.fields)),
        syn::Data::Enum(data) => of_enum(&input, data),
        syn::Data::Union(_) => Err(Error::new_spanned(&input.ident, "a union cannot be `Data`")),
    };
    derived.unwrap_or_else(Error::into_compile_error).into()
}

fn of_struct(input: &DeriveInput, fields: &Fields) -> TokenStream {
    let (mut generics, mut kinds) = (input.generics.clone(), Vec::new());
    // The kind of a concrete field is inferred. That of a generic one has to be a parameter.
    if !input.generics.params.is_empty() {
        for (place, syn::Field { ty, .. }) in fields.iter().enumerate() {
            let kind = format_ident!("__Kind{place}");
            generics.params.push(parse_quote!(#kind));
            generics.make_where_clause().predicates.push(parse_quote!(#ty: ::weft::Data<#kind>));
            kinds.push(kind);
        }
        generics.make_where_clause().predicates.push(parse_quote!(Self: ::core::marker::Copy + 'static));
    }
    let described = fields.iter().zip(fields.members()).enumerate().map(|(place, (syn::Field { ty, .. }, member))| {
        let kind = kinds.get(place).map_or_else(|| quote!(_), |kind| quote!(#kind));
        quote!((::core::mem::offset_of!(Self, #member), &<#ty as ::weft::Data<#kind>>::LAYOUT))
    });
    let (name, (_, arguments, _)) = (&input.ident, input.generics.split_for_impl());
    let (parameters, _, bounds) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        unsafe impl #parameters ::weft::Data<::weft::kind::Described<(#(#kinds,)*)>> for #name #arguments #bounds {
            const LAYOUT: ::weft::kind::Layout =
                ::weft::kind::Layout::of_fields(::core::mem::size_of::<Self>(), &[#(#described),*]);
        }
    }
}

fn of_enum(input: &DeriveInput, data: &DataEnum) -> Result<TokenStream> {
    if let Some(variant) = data.variants.iter().find(|variant| !matches!(variant.fields, Fields::Unit)) {
        let advice = "an enum with fields cannot be `Data`; derive serde's traits, and use `send_object`";
        return Err(Error::new_spanned(variant, advice));
    }
    if data.variants.is_empty() {
        return Err(Error::new_spanned(&input.ident, "an enum without variants cannot be `Data`"));
    }
    // Without this, all of the enum's bytes are its discriminant.
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        attribute.parse_nested_meta(|hint| match hint.path.is_ident("align") {
            true => Err(hint.error("an enum with `repr(align)` cannot be `Data`")),
            false => Ok(()),
        })?;
    }
    let (name, variants) = (&input.ident, data.variants.iter().map(|variant| &variant.ident));
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters ::weft::Data<::weft::kind::Described> for #name #arguments #bounds {
            const LAYOUT: ::weft::kind::Layout = ::weft::kind::Layout::of_values::<Self>(&[#(Self::#variants),*]);
        }
    })
}
