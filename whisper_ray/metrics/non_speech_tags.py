"""The words by which transcripts and subtitles tag what is not speech, in lower case."""

_BY_LANGUAGE = {
    "en": """
        applause applauding clapping claps cheering cheers music singing sings humming whistling
        laugh laughs laughing laughter chuckle chuckles chuckling giggles giggling crying sobbing
        sobs cough coughs coughing sneeze sneezes sigh sighs sighing gasp gasps groans grunts
        sniff sniffs sniffles yawn yawns breath breathing inhales exhales throat lipsmack smack
        screams screaming whispers whispering mumbles mumbling murmuring chatter chattering
        noise noises silence pause static beep beeps beeping click clicks clicking ringing buzzing
        knocking slams creaks barking footsteps rustling typing gunshot gunshots thunder
        inaudible unintelligible indistinct indiscernible unclear crosstalk overlap overlapping
        hesitation filler foreign unk sil spn nsn
    """,
    "de": "musik applaus beifall lachen lacht gelächter husten hustet geräusch geräusche rauschen "
    "stille unverständlich räuspern seufzt",
    "nl": "muziek gelach lacht ruis stilte onverstaanbaar",
    "sv, da, no, fi": "musikk skratt latter applåder bifald musiikkia naurua",
    "fr": "musique applaudissements rire rires bruit bruits toux soupir",
    "es, pt": "música aplausos risa risas risos ruido ruído silencio silêncio tosse inaudível "
    "ininteligible",
    "it, ro": "musica applausi risate risata rumore silenzio incomprensibile muzică aplauze râsete",
    "pl, cs, hu": "muzyka oklaski śmiech szum hałas cisza hudba potlesk smích zene taps nevetés",
    "tr": "müzik alkış alkışlar gülüşmeler kahkaha gürültü sessizlik öksürük",
    "id, vi": "tertawa tepuk nhạc cười",
    "el": "μουσική γέλια χειροκρότημα θόρυβος",
    "ru, uk": "музыка аплодисменты смех смеется смеётся шум тишина кашель неразборчиво пауза "
    "музика оплески сміх",
    "ar, fa, he": "موسيقى تصفيق ضحك ضجيج ضوضاء صمت موسیقی خنده تشویق سکوت نویز سرفه "
    "מוזיקה צחוק רעש",
    "hi, ta, th": "संगीत हँसी हंसी तालियाँ शोर இசை சிரிப்பு เพลง ดนตรี หัวเราะ เสียงหัวเราะ เสียงปรบมือ",
    "zh": "音乐 音樂 笑 笑声 笑聲 掌声 掌聲 鼓掌 噪音 噪声 杂音 咳嗽 静音 听不清",
    "ja, ko": "音楽 拍手 笑い 笑い声 雑音 咳 음악 박수 웃음 소음 잡음 기침",
}
SOUNDS = frozenset(word for words in _BY_LANGUAGE.values() for word in words.split())
